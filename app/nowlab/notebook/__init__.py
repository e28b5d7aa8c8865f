"""`SoftSensor`: a sensor on frames, with a scratch service of its own in place of a server."""
