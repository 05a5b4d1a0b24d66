-- The loss of the right name at the last position: its mean over each row's prompts, and over all prompts.
CREATE EXTERNAL TABLE store STORED AS TENSORS LOCATION 'tests/data/gpt2' OPTIONS (row_index 'n');

SELECT n, tensor_mean(loss) AS row_mean, tensor_mean_agg(loss, 'prompt') OVER () AS mean
FROM (SELECT n, tensor_cross_entropy(tensor_select(logits, 'pos', -1), 'vocab', labels) AS loss FROM store)
ORDER BY n;
