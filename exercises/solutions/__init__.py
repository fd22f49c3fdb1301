"""A solution to each problem. Nothing else needs this folder, so a teacher can leave it out."""
