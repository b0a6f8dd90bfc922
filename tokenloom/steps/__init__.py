"""Steps, each of which turns a block of documents into another: filters, maps and tokenizing."""
