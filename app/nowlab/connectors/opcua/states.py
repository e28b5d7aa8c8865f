"""Reads the names that a server gives to the numbers of an enumerated node (OPC UA Parts 3, 8)."""

from contextlib import suppress

from asyncua import ua
from asyncua.client.client import Client
from asyncua.common.node import Node
from asyncua.ua.uaerrors import UaStatusCodeError


async def state_names(client: Client, node_id: ua.NodeId) -> dict[int, str]:
    """Returns the name of each number that an enumerated node can hold, or {} if it has none.

    The names come from the node's own list, or else from its data type.
    """
    node = client.get_node(node_id)
    with suppress(UaStatusCodeError):
        kind = client.get_node(await node.read_data_type())
        return (
            await _names_from_property(node)
            or await _names_from_property(kind)
            or await _names_from_definition(kind)
        )
    return {}


async def _names_from_definition(kind: Node) -> dict[int, str]:
    """Returns the names by number in a data type's enum definition, or {} if it is no enum."""
    definition = await kind.read_data_type_definition()
    fields = definition.Fields if isinstance(definition, ua.EnumDefinition) else None
    return {
        int(one.Value): name for one in fields or () if (name := one.Name or one.DisplayName.Text)
    }


async def _names_from_property(node: Node) -> dict[int, str]:
    """Returns the names by number in a node's EnumStrings or EnumValues property, or {}."""
    for name in ("0:EnumStrings", "0:EnumValues"):
        with suppress(UaStatusCodeError):
            entries = await (await node.get_child(name)).read_value()
            named = (
                (one.Value, one.DisplayName) if isinstance(one, ua.EnumValueType) else (place, one)
                for place, one in enumerate(entries if isinstance(entries, list) else ())
            )
            return {
                int(number): label.Text
                for number, label in named
                if isinstance(label, ua.LocalizedText) and label.Text
            }
    return {}
