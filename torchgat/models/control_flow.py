"""TensorFlow's If and While. Their parts are models that take and return a dict."""

from torch import Tensor, nn


class If(nn.Module):
    def __init__(self, then_branch: nn.Module, else_branch: nn.Module) -> None:
        super().__init__()
        self.then_branch, self.else_branch = then_branch, else_branch

    def forward(self, condition: Tensor, values: dict[str, Tensor]) -> dict[str, Tensor]:
        return self.then_branch(values) if _holds(condition) else self.else_branch(values)


class While(nn.Module):
    def __init__(self, cond: nn.Module, body: nn.Module) -> None:
        super().__init__()
        self.cond, self.body = cond, body

    def forward(self, values: dict[str, Tensor]) -> dict[str, Tensor]:
        while _holds(self.cond(values)["0"]):
            values = values.copy()
            values.update(self.body(values))
        return values


def _holds(condition: Tensor) -> bool:
    """TensorFlow takes anything but a scalar as true unless it is empty."""
    return bool(condition != 0) if condition.dim() == 0 else condition.numel() > 0


CONTROL_FLOW: dict[str, type[nn.Module]] = {"If": If, "While": While}
