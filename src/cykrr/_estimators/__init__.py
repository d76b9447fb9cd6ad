"""The classes that users call. They hold parameters, delegate and log."""
