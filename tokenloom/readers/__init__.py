"""Lists a source's files, cuts them into units, and reads a unit as blocks of records."""
