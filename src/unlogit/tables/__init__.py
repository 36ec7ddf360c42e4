"""Users' tables: CSV, Excel, Parquet and JSON Lines."""
