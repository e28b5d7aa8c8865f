"""Opens CSV, XLSX and Parquet files as grids of cells, within size limits."""
