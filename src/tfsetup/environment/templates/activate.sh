# Written by tfsetup from manifest.json. Change it with `tfsetup config`.
_tfsetup_undo () {
@@each known
    if [ -n "${TFSETUP_SET_@@name@@+x}" ]; then
        if [ "${@@name@@-}" = "$TFSETUP_SET_@@name@@" ]; then unset @@name@@; fi
        unset TFSETUP_SET_@@name@@
    fi
@@end
    if [ -n "${_tfsetup_venv+x}" ]; then unset -f hash; unset _tfsetup_venv; fi
}
_tfsetup_undo
@@each variable
if [ -z "${@@name@@+x}${@@guard@@+x}" ]; then
    @@name@@=@@value@@
    TFSETUP_SET_@@name@@=$@@name@@
    export @@name@@ TFSETUP_SET_@@name@@
fi
@@end
@@each watch
# Another venv's script replaces `deactivate` without calling it. But every such script ends with `hash -r`.
if [ "$(command -v hash)" = hash ]; then
    _tfsetup_venv=${VIRTUAL_ENV-}
    eval 'hash () {
        if [ "${VIRTUAL_ENV-}" != "$_tfsetup_venv" ]; then _tfsetup_undo; fi
        if [ -n "${ZSH_VERSION-}" ]; then builtin hash "$@"; else command hash "$@"; fi
    }'
fi
@@end
