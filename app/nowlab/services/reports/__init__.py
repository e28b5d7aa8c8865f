"""How a sensor did over a period."""
