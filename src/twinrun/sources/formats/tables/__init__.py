"""Tables and text. A column, a key or a text is one row, whose values are cells."""
