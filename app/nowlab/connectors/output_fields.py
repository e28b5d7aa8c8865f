"""The fields of an estimate that connectors write to a control system."""

# Each is a field of `Prediction`, a key for an OPC UA node and a Sparkplug metric. They are written
# in this order, so that whoever sees a new `value` finds the numbers that go with it.
OUTPUT_NUMBERS = ("lower", "upper", "unbiased", "bias", "heading", "off_spec", "value")
STATUS_NUMBERS = {"bad": 0, "uncertain": 1, "good": 2}  # a register that was reset reads bad
