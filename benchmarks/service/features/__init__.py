"""Every feature through every interface, at a usual size and at ten times that."""
