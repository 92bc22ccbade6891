"""Maps, animations and charts, drawn with matplotlib."""
