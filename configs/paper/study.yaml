# Section 4 of the paper. Every backbone runs under the first method, and every method on the first backbone.
seeds: [42, 43, 44, 45, 46, 47, 48, 49, 50, 51]
shots: [1, 5, 10]
backbones: [resnet50plus, resnet50, resnet50_leaky, resnet50_eca, resnet50plus_eca1, resnet50plus_eca2, resnet50plus_eca3]
methods: [fomaml, protonet, relationnet]
