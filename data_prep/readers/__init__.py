"""Files, folders and Hub data sets, read as records."""
