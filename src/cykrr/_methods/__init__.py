"""The ways to fit a kernel to rows: among rows, among features, or among Nyström's centres."""
