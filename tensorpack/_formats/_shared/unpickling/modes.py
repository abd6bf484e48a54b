"""How much is wanted of each kind of an object's parts."""

from tensorpack._source.graph import Mode

# What a `state_dict` would hold. Its tensors get every name that leads to them.
STATE = Mode.TENSORS_ONLY
# Other attributes. They often lead back to the whole model, so one name for each is enough.
ATTRIBUTE = STATE | Mode.FIRST_PATH_ONLY
# Gradients, caches and private attributes, which are kept only with --all.
SCRATCH = ATTRIBUTE | Mode.SCRATCH
