"""Files as people save them, read into tables of cells; and writes that never leave half a file."""
