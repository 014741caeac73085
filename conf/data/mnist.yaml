_target_: learning.mnist.mnist
root: data       # torchvision's root: the directory that holds MNIST/raw, packed or unpacked
download: false  # true fetches what is missing; nothing else writes to root
