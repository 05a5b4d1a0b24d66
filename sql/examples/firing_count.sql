-- For each hook and latent, on how many of the prompts that the model gets right the latent fires.
-- `>` gives a boolean [prompt, latent], and `AND` broadcasts `correct`, which is [prompt], over it by name.
CREATE EXTERNAL TABLE store STORED AS TENSORS LOCATION 'tests/data/gpt2';

SELECT acts.name AS hook, tensor_sum_agg(acts.value > 0 AND correct, 'prompt') AS firing_count
FROM (SELECT correct, unnest(field_rows(mlp_acts)) AS acts FROM store)
GROUP BY 1
ORDER BY 1;
