"""Polls any database that SQLAlchemy can reach, for lab results and for readings."""
