"""Small summaries of a random call's distribution, and the tests that compare two. See docs/reference/statistics.md."""
