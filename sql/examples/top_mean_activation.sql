-- For each hook, the five latents with the largest mean activation over the prompts that the model gets right.
CREATE EXTERNAL TABLE store STORED AS TENSORS LOCATION 'tests/data/gpt2';

SELECT acts.name AS hook, tensor_top_k(tensor_mean_agg(acts.value), 'latent', 5)['indices'] AS latents
FROM (SELECT unnest(field_rows(mlp_acts)) AS acts FROM unbatch(store, 'prompt') WHERE correct)
GROUP BY 1
ORDER BY 1;
