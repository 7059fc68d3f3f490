"""The stages that write data. Each turns one shard of records into an `Output`."""
