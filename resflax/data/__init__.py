"""Any source in; uint8 arrays and class names out."""
