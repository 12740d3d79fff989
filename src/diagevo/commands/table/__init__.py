"""`diagevo table`: scores with a row for each recipe, over its seeds."""
