"""The public values and errors. No asyncio."""
