"""Found only where Headrace's `.pth` file is not read, as after `pip install --target`."""

import _headrace_switch

_headrace_switch.become_chosen_package(__name__)
