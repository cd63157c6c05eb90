"""The fitted acoustic models. They are saved in `model.npz`, whose keys their validation errors name."""
