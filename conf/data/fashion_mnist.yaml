_target_: learning.mnist.fashion_mnist
root: data       # torchvision's root: the directory that holds FashionMNIST/raw, packed or unpacked
download: false  # true fetches what is missing; nothing else writes to root
