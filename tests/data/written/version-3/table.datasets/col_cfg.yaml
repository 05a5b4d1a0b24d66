# Written by tensql, version 2.
"grid": {"dims":["time","c"],"labels":{"c":["u","v"]},"pad_value":"-1"}
"tokens": {"dyn_dim":1,"dims":["prompt","pos"],"labels":{"prompt":["a","b"]}}
"field": {"dims":["lead","lat","day"],"coords":{"lead":"(0h, 6h)","lat":"(float32: 50.1, 50.0, 45.0)","day":"(2020-02-28T00:00:00, 2020-02-29T00:00:00)"}}
"effect": {"per_latent":true,"dims":["prompt"]}
"acts": {"dims":["d"]}
"fired": {"dims":["pos","latent"],"labels":{"latent":["p","q","r"]}}
"code": {"dims":["latent"]}
