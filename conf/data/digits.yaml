_target_: learning.mnist.digits
