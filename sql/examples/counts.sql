-- How many rows and prompts the store has, and for how many prompts the model prefers the right name.
-- Each row is a batch of prompts, and `correct` is a boolean tensor with one element for each.
CREATE EXTERNAL TABLE store STORED AS TENSORS LOCATION 'tests/data/gpt2';

SELECT count(*) AS rows, sum(tensor_size(correct, 'prompt')) AS prompts, sum(tensor_sum(correct)) AS correct
FROM store;
