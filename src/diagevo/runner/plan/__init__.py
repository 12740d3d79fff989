"""Works out what a run needs before it starts."""
