"""Sources that contain their samples: tables of numbers, `.ts` and Parquet files, and objects."""
