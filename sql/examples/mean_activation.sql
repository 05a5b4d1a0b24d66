-- For each hook, the mean activation of every latent over the prompts that the model gets right.
-- `unbatch` gives one row for each prompt, and `field_rows` one for each hook of the struct `mlp_acts`.
CREATE EXTERNAL TABLE store STORED AS TENSORS LOCATION 'tests/data/gpt2';

SELECT acts.name AS hook, tensor_mean_agg(acts.value) AS mean_activation
FROM (SELECT unnest(field_rows(mlp_acts)) AS acts FROM unbatch(store, 'prompt') WHERE correct)
GROUP BY 1
ORDER BY 1;
