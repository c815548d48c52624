// ng_optimizer_settings and ng_optimizer_state of csrc/nodes/optimizer.h.

struct Settings {
    float learning_rate, beta1, beta2, epsilon, weight_decay, clip_norm;
};

struct State {
    int step, good_steps, skip;
    float loss_scale, grad_norm, grad_factor, correction1, correction2;
};
