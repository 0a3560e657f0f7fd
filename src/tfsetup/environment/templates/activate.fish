# Written by tfsetup from manifest.json. Change it with `tfsetup config`.
function _tfsetup_undo
@@each known
    if set -q TFSETUP_SET_@@name@@
        test "x$@@name@@" = "x$TFSETUP_SET_@@name@@"; and set -e -g @@name@@
        set -e -g TFSETUP_SET_@@name@@
    end
@@end
    functions -e _tfsetup_watch
    return 0
end
_tfsetup_undo
@@each variable
if not set -q @@name@@; and not set -q @@guard@@
    set -gx @@name@@ @@value@@
    set -gx TFSETUP_SET_@@name@@ $@@name@@
end
@@end
@@each watch
# Another venv's script replaces `deactivate` without calling it.
function _tfsetup_watch --on-variable VIRTUAL_ENV
    _tfsetup_undo
end
@@end
