"""The files that hold a constitution, each read into the keys of Charter's own YAML."""
