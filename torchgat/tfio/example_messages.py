"""The protobuf messages of tf.Example and of TF-GNN's GraphSchema, in a private descriptor pool."""

import re
from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

# A field is `name=number:type`, then `*` if repeated. A map is a repeated `...Entry`. A schema is text, in which an
# unknown field is an error, so all of its fields are here.
_MESSAGES = {
    "Example": "features=1:Features",
    "Features": "feature=1:ValuesEntry*",
    "ValuesEntry": "key=1:bytes value=2:Values",
    "Values": "bytes_list=1:BytesList float_list=2:FloatList int64_list=3:Int64List",
    "BytesList": "value=1:bytes*",
    "FloatList": "value=1:float*",
    "Int64List": "value=1:int64*",
    "GraphSchema": "context=1:Set node_sets=2:SetEntry* edge_sets=3:SetEntry* info=4:Origin",
    "SetEntry": "key=1:string value=2:Set",
    "Set": """description=1:string features=2:FeatureEntry* source=3:string target=4:string context=5:string*
        metadata=6:Metadata""",
    "FeatureEntry": "key=1:string value=2:Feature",
    "Feature": "description=1:string dtype=2:DataType shape=3:Shape source=4:string",
    "Shape": "dim=2:Dim* unknown_rank=3:bool",
    "Dim": "size=1:int64 name=2:string",
    "Metadata": "extra=1:Extra* filename=2:string cardinality=3:int64 bigquery=4:BigQuery",
    "Extra": "key=1:string value=2:string",
    "BigQuery": "table_spec=1:TableSpec sql=2:string read_method=3:ReadMethod reshuffle=4:bool",
    "TableSpec": "project=1:string dataset=2:string table=3:string",
    "Origin": "graph_type=1:GraphType root_set=2:string*",
}
# Each enum's names, in the order of their numbers.
_ENUMS = {
    "DataType": """DT_INVALID DT_FLOAT DT_DOUBLE DT_INT32 DT_UINT8 DT_INT16 DT_INT8 DT_STRING DT_COMPLEX64 DT_INT64
        DT_BOOL DT_QINT8 DT_QUINT8 DT_QINT32 DT_BFLOAT16 DT_QINT16 DT_QUINT16 DT_UINT16 DT_COMPLEX128 DT_HALF
        DT_RESOURCE DT_VARIANT DT_UINT32 DT_UINT64""",
    "GraphType": "UNDEFINED FULL SUBGRAPH RANDOM_WALKS",
    "ReadMethod": "UNSPECIFIED EXPORT DIRECT_READ",
}
_Field = descriptor_pb2.FieldDescriptorProto


@cache
def message_class(name: str) -> Any:
    return message_factory.GetMessageClass(_pool().FindMessageTypeByName(name))


@cache
def _pool() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="torchgat_examples.proto", syntax="proto3")
    for name, values in _ENUMS.items():
        enum = file.enum_type.add(name=name)
        for number, value in enumerate(values.split()):
            enum.value.add(name=value, number=number)
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for field_name, digits, kind, star in re.findall(r"(\w+)=(\d+):(\w+)(\*?)", fields):
            label = _Field.LABEL_REPEATED if star else _Field.LABEL_OPTIONAL
            field = message.field.add(name=field_name, number=int(digits), label=label)
            if kind[0].isupper():
                field.type, field.type_name = _Field.TYPE_ENUM if kind in _ENUMS else _Field.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = getattr(_Field, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return pool
