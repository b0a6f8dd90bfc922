"""The five stages (plan, encode, order, write, seal), and what passes between them."""
