"""Sparkplug payloads as other nodes and hosts write them, and an edge node on a real broker."""

import itertools
import time

from nowlab.connectors.sparkplug.schema import DataType, Payload
from tests.connectors.mosquitto import Peer

NODE = "Plant/Edge"
TEMPLATE = 19


def metric(name=None, value=None, quality=None, members=None, **fields):
    """A Double or a String, unless `fields` give another type and value."""
    if name is not None:
        fields = {"name": name.encode(), "datatype": DataType.DOUBLE} | fields
    if isinstance(value, str):
        fields |= {"datatype": DataType.STRING, "string_value": value.encode()}
    elif value is not None:
        fields["double_value"] = value
    if quality is not None:
        flag = {"type": DataType.INT32, "int_value": quality % 2**32}
        fields["properties"] = {"keys": [b"engUnit", b"Quality"], "values": [{}, flag]}
    if members is not None:
        fields |= {"datatype": TEMPLATE, "template_value": {"metrics": members}}
    return fields


def bd_seq(number):
    return metric("bdSeq", datatype=DataType.INT64, long_value=number)


def payload(*metrics, **fields):
    fields = {"timestamp": round(1000 * time.time())} | fields
    return Payload(metrics=metrics, **fields).SerializeToString()


class Edge(Peer):
    """Has one device, `Unit`, whose metrics go by aliases. It answers requests for a rebirth."""

    def __init__(self, broker, readings):
        super().__init__(broker, "spBv1.0/Plant/NCMD/Edge")
        self.readings, self.answers, self.requests = dict(readings), True, []
        self._client.will_set("spBv1.0/Plant/NDEATH/Edge", payload(bd_seq(7)), 1)
        self._client.on_message = self._on_command
        self._seq = itertools.count()

    def say(self, kind, *metrics):
        topic = f"spBv1.0/Plant/{kind}/Edge" + "/Unit" * kind.startswith("D")
        self._client.publish(topic, payload(*metrics, seq=next(self._seq) % 256))

    def be_born(self):
        self._seq = itertools.count()
        self.say("NBIRTH", bd_seq(7))
        numbered = enumerate(self.readings.items())
        self.say("DBIRTH", *(metric(tag, value, alias=alias) for alias, (tag, value) in numbered))

    def report(self, tag, value, **fields):
        self.say("DDATA", metric(value=value, alias=list(self.readings).index(tag), **fields))

    def lose_a_message(self):
        next(self._seq)

    def crash(self):
        """Close the socket without a word, so that the broker sends the will."""
        self._client.loop_stop()
        self._client.socket().close()

    def _on_command(self, _client, _data, message):
        self.requests.append(Payload.FromString(message.payload))
        if self.answers:
            self.be_born()


class Host(Peer):
    """Listens to the node Plant/nowlab."""

    def __init__(self, broker):
        super().__init__(broker, "spBv1.0/Plant/+/nowlab/#")

    def messages(self, *kinds):
        """(kind, device, payload) of each, in the order heard."""
        found = []
        for message in list(self._heard):
            _, _, kind, _, *device = message.topic.split("/")
            if kind in kinds:
                found.append((kind, "".join(device), Payload.FromString(message.payload)))
        return found

    def shows(self, device="s"):
        """By name, the last value and quality of each of the device's metrics."""
        shown = {}
        for _, sender, content in self.messages("DBIRTH", "DDATA"):
            for one in content.metrics if sender == device else ():
                value = None if one.is_null else getattr(one, one.WhichOneof("value"))
                qualities = [flag.int_value for flag in one.properties.values]
                shown[one.name.decode()] = (value, *qualities)
        return shown
