"""Architecture files: YAML that supplies what a file of weights alone does not hold.

`outline` finds what the weights reveal, `draft` writes that with the rest marked REQUIRED, and `read` turns the
completed file into a Keras config for the layer route.
"""
