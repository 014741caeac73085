"""Users' tables: parsing, the role of each column, and the encoding of features."""
