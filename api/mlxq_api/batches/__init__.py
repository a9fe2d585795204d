"""OpenAI's files and batches. They are kept in a folder, and any API that has it can run them."""
