"""The Sparkplug B fields that nowlab uses, declared to the protobuf runtime.

Their numbers and types are those of the specification's payload schema. The runtime skips the
fields that are not declared. Text is declared as bytes, so that a name that is not UTF-8 reads the
same in every build of the runtime.
"""

from enum import IntEnum
from typing import Any

from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message_factory import GetMessageClass

Proto = Any  # a message of a class that is made at run time


class DataType(IntEnum):
    INT8 = 1
    INT16 = 2
    INT32 = 3
    INT64 = 4
    UINT8 = 5
    UINT16 = 6
    UINT32 = 7
    UINT64 = 8
    FLOAT = 9
    DOUBLE = 10
    BOOLEAN = 11
    STRING = 12
    DATE_TIME = 13
    TEXT = 14


def _scalar_fields(first: int) -> dict[str, tuple[int, str]]:
    """Returns (field number, type) for each scalar value field, numbered from `first` on.

    Metrics and properties have these fields in the same order.
    """
    kinds = {
        "int_value": "uint32",
        "long_value": "uint64",
        "float_value": "float",
        "double_value": "double",
        "boolean_value": "bool",
        "string_value": "bytes",
    }
    return {name: (first + place, kind) for place, (name, kind) in enumerate(kinds.items())}


# By message, each field's number and type. A type that ends in [] is repeated.
_MESSAGES = {
    "Payload": {
        "timestamp": (1, "uint64"),
        "metrics": (2, "Metric[]"),
        "seq": (3, "uint64"),
        "uuid": (4, "bytes"),
        "body": (5, "bytes"),
    },
    "Metric": {
        "name": (1, "bytes"),
        "alias": (2, "uint64"),
        "timestamp": (3, "uint64"),
        "datatype": (4, "uint32"),
        "is_historical": (5, "bool"),
        "is_null": (7, "bool"),
        "properties": (9, "PropertySet"),
        **_scalar_fields(10),
        "template_value": (18, "Template"),
    },
    "Template": {"metrics": (2, "Metric[]"), "is_definition": (5, "bool")},
    "PropertySet": {"keys": (1, "bytes[]"), "values": (2, "PropertyValue[]")},
    "PropertyValue": {"type": (1, "uint32"), "is_null": (2, "bool"), **_scalar_fields(3)},
}


def _payload_class() -> Any:
    """Builds and returns the protobuf class of a Sparkplug payload, from `_MESSAGES`."""
    file = FileDescriptorProto(name="sparkplug.proto", syntax="proto2")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        if "int_value" in fields:
            message.oneof_decl.add(name="value")
        for key, (number, declared) in fields.items():
            kind = declared.removesuffix("[]")
            field = message.field.add(name=key, number=number)
            field.label = field.LABEL_OPTIONAL if kind == declared else field.LABEL_REPEATED
            if kind in _MESSAGES:
                field.type, field.type_name = field.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = FieldDescriptorProto.Type.Value(f"TYPE_{kind.upper()}")
            if key.endswith("_value"):
                field.oneof_index = 0
    pool = DescriptorPool()
    pool.AddSerializedFile(file.SerializeToString())
    return GetMessageClass(pool.FindMessageTypeByName("Payload"))


Payload = _payload_class()
