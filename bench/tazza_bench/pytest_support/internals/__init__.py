"""The private names of pytest and its plugins, in one module for each library. Each checks what it touches."""
