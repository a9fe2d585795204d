"""Speed, memory and answers, each beside a peer in the same run. `make bench` runs it."""
