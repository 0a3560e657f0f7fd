# Written by tfsetup from manifest.json. Change it with `tfsetup config`.
function global:_tfsetup_undo {
@@each known
    if (Test-Path env:TFSETUP_SET_@@name@@) {
        if ($env:@@name@@ -ceq $env:TFSETUP_SET_@@name@@) { Remove-Item env:@@name@@ }
        Remove-Item env:TFSETUP_SET_@@name@@
    }
@@end
    if (Test-Path function:_tfsetup_deactivate) { Remove-Item alias:deactivate, function:_tfsetup_deactivate }
}
_tfsetup_undo
@@each variable
if (-not (Test-Path env:@@name@@) -and -not (Test-Path env:@@guard@@)) {
    $env:@@name@@ = @@value@@
    $env:TFSETUP_SET_@@name@@ = $env:@@name@@
}
@@end
@@each watch
# Another venv's script defines its own `deactivate` and calls that. An alias comes before any function.
function global:_tfsetup_deactivate { _tfsetup_undo; deactivate @args }
Set-Alias -Scope Global deactivate _tfsetup_deactivate
@@end
