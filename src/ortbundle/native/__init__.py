"""Native libraries: `binary` reads one, `loader` has the search rules, and `closure` the graph."""
