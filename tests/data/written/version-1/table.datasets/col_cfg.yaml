# Written by tensql, version 1.
"grid": {"dims":["time","c"],"labels":{"c":["u","v"]},"pad_value":"-1"}
"tokens": {"dyn_dim":1,"dims":["prompt","pos"],"labels":{"prompt":["a","b"]}}
"effect": {"per_latent":true,"dims":["prompt"]}
