"""Data sets: readers list records, one step crops and caches them, DataModules serve them."""
