"""Reads plant data files (CSV, XLSX, Parquet) into a table. Start at `reader.read_table`."""
