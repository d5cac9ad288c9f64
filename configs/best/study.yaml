seeds: [42, 43, 44, 45, 46]
shots: [1, 5, 10]
backbones: [vit_small_patch14_dinov2.lvd142m+attention]
methods: [ridge, fomaml, protonet, relationnet]
